package node

import "time"

// recheck spaces out an observation that costs too much for every pass.
type recheck struct {
	inputs string
	at     time.Time
}

// every runs check, unless it passed for the same inputs within the period.
func (r *recheck) every(period time.Duration, inputs string, check func() error) error {
	if inputs == r.inputs && time.Since(r.at) < period {
		return nil
	}
	*r = recheck{}
	if err := check(); err != nil {
		return err
	}
	*r = recheck{inputs, time.Now()}
	return nil
}
