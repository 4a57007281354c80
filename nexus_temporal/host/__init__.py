"""The client side: servers, workers, and driving a batch."""
