package api

import "time"

// RedactCommand is the agent's subcommand that copies LogEntry values, as JSON, from
// its input to its output, without the secrets that the machine holds.
const RedactCommand = "redact"

// LogEntry is one line of a log.
type LogEntry struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}
