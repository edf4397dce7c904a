"""The bare driver: read and decode every document of `orders`, and store none."""

import sys

import pymongo

with pymongo.MongoClient(sys.argv[1]) as client:
    print(sum(1 for _ in client.get_database().orders.find(batch_size=2000)))
