package status

import (
	"io"
	"time"

	"coven/shared/agent/api"
)

// Log is the output of "coven show-status-log".
type Log []LogEntry

// LogEntry is one past status.
type LogEntry struct {
	Status  string    `json:"status"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
	// Type is always Juju's word for a charm's own status.
	Type string `json:"type"`
	// Phase is Coven's own.
	Phase string `json:"phase,omitempty"`
}

// NewLog formats a unit's past statuses, with their times in a zone.
func NewLog(past []api.PastStatus, zone *time.Location) Log {
	log := Log{}
	for _, p := range past {
		log = append(log, LogEntry{Status: string(p.State), Message: p.Message, Since: p.Time.In(zone), Type: "workload", Phase: p.Phase})
	}
	return log
}

// Tabular writes the log as Juju's table.
func (l Log) Tabular(out io.Writer) error {
	rows := [][]string{{"Time", "Type", "Status", "Message"}}
	for _, e := range l {
		rows = append(rows, []string{e.Since.Format(time.DateTime + "Z07:00"), e.Type, e.Status, Status{Phase: e.Phase, Message: e.Message}.text()})
	}
	return Table(out, rows)
}
