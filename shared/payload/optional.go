package payload

// MetricsServer names an optional part, and the node image that it adds. A
// payload has it if Manifest.Image finds it.
const MetricsServer = "metrics-server"
