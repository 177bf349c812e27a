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

func TestAChoreHoldsUpNoPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUnit(catalog.Master)
		u.life = t.Context()
		var chore Job[string]
		var failure error
		runs := 0
		look := func(inputs string) Outcome[string] {
			return chore.Poll(t.Context(), u, &phase.Pass{}, inputs, time.Minute, func(context.Context) (string, error) {
				runs++
				time.Sleep(time.Second)
				return inputs, failure
			})
		}
		if look("old").Known || look("new").Known {
			t.Fatal("an outcome is known before the chore has ended")
		}
		<-u.wake
		if look("new").Known {
			t.Fatal("the outcome for other inputs is taken")
		}
		<-u.wake
		if got := look("new"); got.Value != "new" || runs != 2 {
			t.Fatalf("got %+v after %d runs", got, runs)
		}

		time.Sleep(time.Minute)
		failure = errors.New("away")
		began := time.Now()
		for range 2 {
			look("new")
			<-u.wake
			time.Sleep(choreRetry)
		}
		if got := look("new"); got.Err == nil || !got.FailingSince.Equal(began) || runs < 4 {
			t.Errorf("got %+v after %d runs", got, runs)
		}
		u.chores.Wait()
	})
}
