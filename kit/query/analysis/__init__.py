"""What a query reads and computes, worked out on its SQL tree, for Ibis and SQL alike."""
