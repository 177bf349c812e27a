package model

import (
	"fmt"
	"time"
)

// journal is the log that a failed test prints.
type journal struct {
	log []string
	// violation is Config.Violation.
	violation func(text string)
}

func (j *journal) logf(format string, args ...any) {
	j.log = append(j.log, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (j *journal) violate(text string) {
	j.logf("VIOLATION %s", text)
	j.violation(text)
}
