package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/relation"
)

func TestAStatusThatStaysIsNotWrittenAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.json")
	write := func(s relation.Status, second int64) os.FileInfo {
		if err := statusLog(path).add(s, time.Unix(second, 0)); err != nil {
			t.Fatal(err)
		}
		return must(os.Stat(path))
	}
	active := relation.Status{State: relation.Active, Message: "Ready"}
	if !os.SameFile(write(active, 1), write(active, 2)) {
		t.Error("the file was replaced")
	}
	write(relation.Status{State: relation.Blocked}, 3)
	if past := must(host.Load[[]api.PastStatus](path)); len(past) != 2 || past[0].Time.Unix() != 1 || past[1].State != relation.Blocked {
		t.Errorf("the log is %+v", past)
	}
}

func TestAFailureThatKeepsChangingItsWordsLeavesTheRestOfTheLog(t *testing.T) {
	past := []api.PastStatus{{State: relation.Active, Message: "Ready"}}
	for try := range 1000 {
		past = withStatus(past, api.PastStatus{State: relation.Error, Phase: "runtime", Message: strconv.Itoa(try)})
	}
	var messages []string
	for _, p := range past {
		messages = append(messages, p.Message)
	}
	if want := []string{"Ready", "0", "1", "2", "3", "999"}; !slices.Equal(messages, want) {
		t.Errorf("got %q, want %q", messages, want)
	}
}

func TestTheStatusLogKeepsOnlyTheNewest(t *testing.T) {
	var past []api.PastStatus
	for i := range 1000 {
		past = withStatus(past, api.PastStatus{Phase: strconv.Itoa(i)})
	}
	if len(past) != keptStatuses || past[len(past)-1].Phase != "999" {
		t.Errorf("it has %d entries, and ends with %+v", len(past), past[len(past)-1])
	}
}
