"""The float16 simulation, where its error enters, and the nodes to keep in float32."""
