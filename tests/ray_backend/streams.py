"""Streams of twelve shops, for two partitions."""

import numpy as np
import pandas as pd

from sail_strategies.distributed.routing import compute_partitions

SHOPS = [f"shop {number}" for number in range(12)]
SHOP_PARTITIONS = compute_partitions(pd.DataFrame({"shop": SHOPS}), ("shop",), 2)


def get_partitions(X):
    return compute_partitions(X, ("shop",), 2)


def make_orders(seed, row_count=120, shops=SHOPS):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"shop": random.choice(shops, row_count), "price": random.normal(size=row_count)})
    y = np.where(X["price"] + random.normal(scale=0.5, size=row_count) > 0, "late", "on time")
    return X, y


def make_sales(day_count=120):
    random = np.random.default_rng(0)
    days = pd.date_range("2025-01-06", periods=day_count)
    sales = pd.MultiIndex.from_product([days, SHOPS], names=["day", "shop"]).to_frame(index=False)
    shop_numbers = sales["shop"].map(SHOPS.index)
    sales["region"] = np.where(shop_numbers < 6, "north", "south")
    weekly_factors = np.where(sales["day"].dt.day_of_week < 5, 1, 1.5)
    sales["units"] = (20 + 5 * shop_numbers) * weekly_factors + random.normal(scale=2, size=len(sales))
    return sales
