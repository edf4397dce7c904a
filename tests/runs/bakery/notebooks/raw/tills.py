# %%
import kit

stage = kit.stage("raw/tills")

# %%
stage.load("raw.customers", kit.files("data/customers.parquet"))
stage.load("raw.shops", kit.files("data/shops.parquet"))
stage.load("raw.orders", kit.files("data/orders.parquet"))
stage.load("raw.lines", kit.files("data/lines.parquet"))
stage.load("raw.products", kit.files("data/products.parquet"))
stage.load("raw.ingredients", kit.files("data/ingredients.parquet"))

# %%
stage.publish()
