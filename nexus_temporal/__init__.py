"""Durable batches of LLM-agent runs on Temporal."""
