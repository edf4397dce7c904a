-- key: order_id
-- description: One row for each order, with amounts in whole currency.
-- references: customer_id -> staging.customers.customer_id
-- references: shop_id -> staging.shops.shop_id
with source as (select * from raw.orders),

renamed as (
  select
    id as order_id,
    customer as customer_id,
    shop as shop_id,
    cast(cents * 0.01 as decimal(16, 2)) as subtotal, -- Before tax
    cast(placed_at as date) as ordered_on
  from source
)

select * from renamed
