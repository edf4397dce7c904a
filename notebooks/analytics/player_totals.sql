-- key: season, game_type, player_id
-- allow_empty: true
-- description: One row for each player, season and type of game, from finished games only.
select
  season,
  game_type,
  player_id,
  arg_max(player, latest) as player, -- The name in the player's latest game
  arg_max(team, latest) as team, -- The latest team, so a traded player has one row
  arg_max(position, latest) as position, -- The position in the player's latest game
  count(*) as games, -- Games played
  sum(coalesce(goals, 0))::bigint as goals, -- Total goals
  sum(coalesce(assists, 0))::bigint as assists, -- Total assists
  sum(coalesce(points, 0))::bigint as points, -- Total goals plus assists
  sum(coalesce(shots, 0))::bigint as shots, -- Total shots on goal
  sum(coalesce(saves, 0))::bigint as saves, -- Total saves; 0 for a skater
from (
  select *, game_date::text || game_id::text as latest
  from curated.player_games
  -- A backup goalie is in the box score without having played.
  where is_final and (seconds_on_ice is null or seconds_on_ice > 0 or position <> 'G')
)
group by season, game_type, player_id
