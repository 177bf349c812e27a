// Package kubeup translates the environment of a job for Kubernetes'
// cluster/kube-up.sh into a bundle.
//
// A value that kube-up could not use either is an error. What kube-up could do
// and Coven cannot is a note, so that nothing is dropped in silence.
package kubeup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Translation is what a job becomes.
type Translation struct {
	// Bundle is YAML that package bundle accepts. It opens with the notes.
	Bundle []byte
	// Notes each read "VARIABLE: REASON", and never hold a value.
	Notes []string
}

// NotesTitle goes above the notes.
const NotesTitle = "Not translated, or not exactly:"

// translator holds the state of one call of Translate.
type translator struct {
	job            Job
	read           map[string]bool
	master, worker *application
	notes          []string
	faults         []string
}

// Translate makes a job's bundle. The error has a line for each faulty variable.
func Translate(job Job) (Translation, error) {
	t := &translator{job: job, read: map[string]bool{}, master: newMaster(), worker: newWorker()}
	// As in kube-up, a setting's own variable comes after the test arguments, and so wins.
	for _, step := range []func(){t.counts, t.arguments, t.features, t.network, t.nodes, t.tuning, t.audit} {
		step()
	}
	if len(t.faults) > 0 {
		return Translation{}, errors.New(strings.Join(sorted(t.faults), "\n"))
	}
	for name := range maps.Keys(job) {
		if !t.read[name] {
			t.note(name, whyNot(name))
		}
	}
	notes := sorted(t.notes)
	text, err := render(t.master, t.worker, notes)
	if err == nil {
		err = validate(text)
	}
	if err != nil {
		return Translation{}, fmt.Errorf("cannot make a bundle of the job: %w", err)
	}
	return Translation{Bundle: text, Notes: notes}, nil
}

// sorted drops repeats, which come of a variable that several programs share.
func sorted(lines []string) []string { return slices.Compact(slices.Sorted(slices.Values(lines))) }

func (t *translator) note(name, why string) { t.notes = append(t.notes, name+": "+why) }

// check records err, if there is one, as the fault of a variable.
func (t *translator) check(name string, err error) {
	if err != nil {
		t.faults = append(t.faults, fmt.Sprintf("%scannot translate %s: %v", t.job[name].at, name, err))
	}
}

// get returns "" for a variable that is unset or empty, which kube-up treats alike.
func (t *translator) get(name string) string {
	t.read[name] = true
	v := t.job[name]
	if v.expands {
		t.check(name, errors.New("only a shell can expand its value; write it out, or run the file in your shell and leave out --env-file"))
		return ""
	}
	if strings.TrimSpace(v.value) == "" {
		return ""
	}
	return v.value
}

// with calls f if the variable is set.
func (t *translator) with(name string, f func(value string) error) {
	if value := strings.TrimSpace(t.get(name)); value != "" {
		t.check(name, f(value))
	}
}

// outer picks between KUBE_NAME and NAME. kube-up sets the second from the first,
// but a job that sets only the second plainly means it.
func (t *translator) outer(inner string) string {
	name := "KUBE_" + inner
	switch {
	case t.get(inner) == "":
	case t.get(name) != "":
		t.note(inner, name+" overrides it")
	default:
		t.note(inner, "taken as "+name+", although kube-up ignores it")
		return inner
	}
	return name
}
