"""What more than one app needs. Imports no app."""
