"""Models of the loss given the features of a round, and the policies that play them."""
