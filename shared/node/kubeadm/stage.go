package kubeadm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"coven/shared/host"
)

// kept is how many outputs a stage stores: the one in use, and the one before it.
const kept = 2

// Stage keeps a job's output on disk. Keys differ on every run, so the stage is
// what lets a damaged file be put back as it was, with no restart, and a node go
// back to its last good files.
type Stage struct {
	// Path is the stage's file.
	Path string
	// recent has the newest first. It outlasts damage to the file, and holds what dry runs made.
	recent []Staged
	// stored is the decoded form of content, which is the file as it was last read.
	stored  []Staged
	content []byte
}

// Staged is a job's output, with the digest of its inputs.
type Staged struct {
	Inputs string `json:"inputs"`
	Files  Files  `json:"files"`
}

// Inputs is the digest of all that decides whether the job runs again.
func (j Job) Inputs() (string, error) {
	encoded, err := json.Marshal(j)
	if j.Identity != "" {
		// This form is fixed: a change of it would give every cluster new keys.
		encoded, err = json.Marshal([]any{j.Identity, j.Phases, j.Given})
	}
	if err != nil {
		return "", fmt.Errorf("cannot encode kubeadm's inputs: %w", err)
	}
	return host.Digest(encoded), nil
}

func first(s Staged, rest []Staged, limit int) []Staged {
	all := append([]Staged{s}, slices.DeleteFunc(slices.Clone(rest), func(old Staged) bool { return old.Inputs == s.Inputs })...)
	return all[:min(len(all), limit)]
}

// load reads the file, and decodes it if it has changed.
func (s *Stage) load() ([]Staged, error) {
	if content := host.Content(s.Path); !bytes.Equal(content, s.content) {
		stored, err := host.LoadCache[[]Staged](s.Path)
		if err != nil {
			return nil, err
		}
		s.stored, s.content = stored, content
	}
	return s.stored, nil
}

// Files returns the job's output, and runs the job only if the stage lacks it.
// In a dry run the output is not stored.
func (s *Stage) Files(ctx context.Context, j Job, dryRun bool) (Files, error) {
	inputs, err := j.Inputs()
	if err != nil {
		return nil, err
	}
	// A damaged file is written again. The disk comes first: a phase run by hand may have staged other keys.
	stored, err := s.load()
	if err != nil {
		return nil, err
	}
	known := slices.Concat(stored, s.recent)
	found := Staged{Inputs: inputs}
	if i := slices.IndexFunc(known, func(old Staged) bool { return old.Inputs == inputs }); i >= 0 {
		found = known[i]
	} else if found.Files, err = j.Run(ctx); err != nil {
		return nil, err
	}
	s.recent = first(found, s.recent, 2*kept)
	if dryRun || len(stored) > 0 && stored[0].Inputs == inputs {
		return found.Files, nil
	}
	return found.Files, host.Save(s.Path, first(found, stored, kept))
}
