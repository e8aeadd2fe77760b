"""An OpenAI-compatible proxy that takes reasoning out of answers, and keeps count."""
