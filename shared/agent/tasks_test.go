package agent

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
)

func TestATaskOutlivesItsCallerUntilItIsCancelled(t *testing.T) {
	logged := make(chan struct{})
	s := serveRole(t, Role{Actions: map[string]Action{
		catalog.ActPause: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			for i := range keptLines + 2 {
				log(strconv.Itoa(i))
			}
			close(logged)
			<-ctx.Done()
			return api.Results{"evicted": "3"}, ctx.Err()
		},
	}})
	s.tasks.jobs.daemon, s.tasks.dir = t.Context(), t.TempDir()
	operator := clientFor("operator")
	_, err := operator.Task(t.Context(), s.peer, 0)
	wantRefusal(t, err, http.StatusNotFound, "no such task")

	call, hangUp := context.WithCancel(t.Context())
	number := must(operator.StartTask(call, s.peer, catalog.ActPause, nil)).Number
	hangUp()
	<-logged
	if task := must(operator.Task(t.Context(), s.peer, 0)); task.Number != number || task.Outcome != nil || task.Dropped != 2 || task.Log[0].Log != "2" {
		t.Errorf("task %d has the outcome %v, after %d dropped lines", task.Number, task.Outcome, task.Dropped)
	}
	_, err = clientFor("worker/0").CancelTask(t.Context(), s.peer, number)
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
	must(operator.CancelTask(t.Context(), s.peer, number))
	s.tasks.jobs.running.Wait()
	if task := must(operator.Task(t.Context(), s.peer, number)); !task.Cancelled || task.Outcome.Results["evicted"] != "3" || task.Outcome.Failure == "" {
		t.Errorf("the outcome is %+v", task.Outcome)
	}
}

func TestATaskThatLostItsAgentHasFailed(t *testing.T) {
	s := serveRole(t, Role{})
	s.tasks.dir = t.TempDir()
	must(0, host.Save(s.tasks.path(7), api.Task{Number: 7}))
	if task := must(clientFor("operator").Task(t.Context(), s.peer, 0)); task.Number != 7 || !strings.Contains(task.Outcome.Failure, "cut short") {
		t.Errorf("got %+v", task)
	}
}
