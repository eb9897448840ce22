"""Reading data, agreeing on its schema, and sharing it out among devices."""
