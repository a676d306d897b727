"""The API's replies as a person reads them."""
