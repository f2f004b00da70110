def subtotal(prices):
    return sum(prices)


def discounted(price, percent):
    return price * percent / 100
