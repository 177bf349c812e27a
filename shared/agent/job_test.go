package agent

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

func TestAJobHoldsUpNoPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := NewUnit(catalog.Master)
		u.Jobs.daemon = t.Context()
		var job Job[string]
		var failure error
		runs := 0
		poll := func(inputs string) Outcome[string] {
			return job.Poll(t.Context(), u.Jobs, &phase.Pass{}, inputs, time.Minute, func(context.Context) (string, error) {
				runs++
				time.Sleep(time.Second)
				return inputs, failure
			})
		}
		if poll("old").Known || poll("new").Known {
			t.Fatal("an outcome is known before the job has ended")
		}
		<-u.wake
		if poll("new").Known {
			t.Fatal("the outcome for other inputs is taken")
		}
		<-u.wake
		if got := poll("new"); got.Value != "new" || runs != 2 {
			t.Fatalf("got %+v after %d runs", got, runs)
		}

		time.Sleep(time.Minute)
		failure = errors.New("away")
		began := time.Now()
		for range 2 {
			poll("new")
			<-u.wake
			time.Sleep(jobRetryInterval)
		}
		got := poll("new")
		u.Jobs.running.Wait()
		if got.Err == nil || !got.FailingSince.Equal(began) || runs != 5 {
			t.Errorf("got %+v after %d runs", got, runs)
		}
	})
}
