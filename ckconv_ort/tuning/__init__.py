"""Times the candidates for a model's problems, and keeps the winners for later builds."""
