-- key: line_id
-- references: order_id -> staging.orders.order_id
-- references: product_id -> staging.products.product_id
select id as line_id, order_id, sku as product_id
from raw.lines
