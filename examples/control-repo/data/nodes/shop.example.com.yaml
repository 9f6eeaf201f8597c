tautline::owner: shop
