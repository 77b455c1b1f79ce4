"""MQTT: broker settings, connections, clients, topics, and an embedded broker for the demo."""
