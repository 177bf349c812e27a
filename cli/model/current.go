package model

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"coven/shared/host"
	"coven/shared/suggest"
)

// What can choose the current model, in the words of messages.
const (
	ByVariable = "COVEN_MODEL"
	BySwitch   = `"coven switch"`
)

// Choice is the model that commands work on when they name none.
type Choice struct {
	Name string
	// By is what chose it, and empty for the default.
	By string
}

// switched is the stored choice. It outlives its model: if commands fell back to
// the default, one that was meant for a destroyed model would hit another.
type switched struct {
	Model string `json:"model"`
}

func (h Home) switchFile() string { return filepath.Join(h.Dir, "current-model.json") }

// Current reads the choice. One that is damaged is an error, and never the default.
func (h Home) Current() (Choice, error) {
	if name := os.Getenv(ByVariable); name != "" {
		if err := CheckName(name); err != nil {
			return Choice{}, fmt.Errorf("cannot use %s: %w", ByVariable, err)
		}
		return Choice{name, ByVariable}, nil
	}
	if !host.Exists(h.switchFile()) {
		return Choice{Name: suggest.DefaultModel}, nil
	}
	s, err := host.Load[switched](h.switchFile())
	if err = cmp.Or(err, CheckName(s.Model)); err != nil {
		return Choice{}, fmt.Errorf("cannot tell which model is current: %w; run \"coven switch MODEL\", or pass -m", err)
	}
	return Choice{s.Model, BySwitch}, nil
}

// Switch makes a model the current one. The default need not exist, so that there is always a way back.
func (h Home) Switch(name string) error {
	if chosen := os.Getenv(ByVariable); chosen != "" {
		return fmt.Errorf("cannot switch while %s is set, to %q; unset it, or change it", ByVariable, chosen)
	}
	if name == suggest.DefaultModel {
		return os.RemoveAll(h.switchFile())
	}
	if _, err := h.Find(name); err != nil {
		return err
	}
	return host.Save(h.switchFile(), switched{name})
}
