package dump

import (
	"os"
	"slices"
	"sync"
	"time"

	"coven/shared/host"
)

// MessageRedactor takes the machine's secret options and the cluster's keys out
// of a status message, which may quote a failing program. Its zero value is ready.
type MessageRedactor struct {
	mu       sync.Mutex
	redactor *Redactor
	// changed has the modification times of the files that redactor's secrets came from.
	changed []time.Time
}

// Text returns a message without its secrets.
func (m *MessageRedactor) Text(message string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	machine := Machine{Root: "/"}
	var changed []time.Time
	for _, path := range machine.glob(host.StateRoot+"/*/vault", host.StateRoot+"/*/secrets.json") {
		if info, err := os.Stat(path); err == nil {
			changed = append(changed, info.ModTime())
		}
	}
	if m.redactor == nil || !slices.Equal(changed, m.changed) {
		// A shorter secret, such as the user name "node", would blank out Coven's own words.
		m.redactor, m.changed = &Redactor{shortest: minWord}, changed
		machine.loadSecrets(m.redactor, unitSecrets)
	}
	return m.redactor.Text(message)
}

// RedactOutput returns a program's output without any secret that the machine holds, however short.
func RedactOutput(words string) string { return Machine{Root: "/"}.Redactor().Text(words) }
