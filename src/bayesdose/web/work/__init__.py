"""The jobs that the pages and the API share: each joins storage to the floors below."""
