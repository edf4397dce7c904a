{# What a night changed, from the raw layer's stamps and its logs of removed rows. #}

{% macro touched(table, columns) %}
  select {{ columns }} from raw.{{ table }} where _kit_commit > 1
  union all select {{ columns }} from raw.undo__raw__{{ table }}
{% endmacro %}

{% macro changed_customers() %}
  {{ touched('customer', 'c_custkey') }}
{% endmacro %}

{% macro changed_orders() %}
  {{ touched('orders', 'o_orderkey') }}
  union all {{ touched('lineitem', 'l_orderkey') }}
  union all select o_orderkey from raw.orders where o_custkey in ({{ changed_customers() }})
{% endmacro %}

{% macro of_changed_orders(column) %}
  {{ touched('orders', column) }}
  union all select {{ column }} from raw.orders where o_orderkey in ({{ changed_orders() }})
{% endmacro %}

{# A model deletes the changed groups before it runs, and appends them again. #}
{% macro forget(column, groups) %}
  {% if is_incremental() %} delete from {{ this }} where {{ column }} in ({{ groups }}) {% endif %}
{% endmacro %}

{% macro only(column, groups) %}
  {% if is_incremental() %} where {{ column }} in ({{ groups }}) {% endif %}
{% endmacro %}
