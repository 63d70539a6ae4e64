"""How far to trust a model: plots, the rows worth a second look, and the page that holds them."""
