package command

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"coven/shared/catalog"
)

var update = flag.Bool("update", false, "write docs/reference.md")

// visible lists the commands under parent that help shows, depth first.
func visible(parent *cobra.Command) (commands []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			commands = append(append(commands, cmd), visible(cmd)...)
		}
	}
	return commands
}

func TestEveryCommandHasHelp(t *testing.T) {
	root := rootCommand(new(environment))
	for _, cmd := range append(visible(root), root) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a short text, or an example of its use", cmd.CommandPath())
		}
	}
}

func TestReference(t *testing.T) {
	const path = "../../docs/reference.md"
	var want page
	want.text("# Reference")
	want.text("`make docs` writes this file from `shared/catalog` and `cli/command`. Edit those instead.")
	want.text("## Charms")
	for _, charm := range catalog.Charms() {
		want.charm(charm)
	}
	root := rootCommand(new(environment))
	want.text("## Commands")
	want.text("Every command takes `--help`, and:")
	want.flags(root.PersistentFlags())
	for _, cmd := range visible(root) {
		want.command(cmd)
	}
	if *update {
		if err := os.WriteFile(path, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(got), want.String()); diff != "" {
		t.Errorf("docs/reference.md is stale; run \"make docs\":\n%s", diff)
	}
}

// page is Markdown, written block by block.
type page struct{ blocks []string }

func (p *page) String() string { return strings.Join(p.blocks, "\n\n") + "\n" }

func (p *page) text(block string) { p.blocks = append(p.blocks, block) }

func (p *page) table(rows [][]string, header ...string) {
	if len(rows) == 0 {
		return
	}
	lines := []string{"| " + strings.Join(header, " | ") + " |", strings.Repeat("|---", len(header)) + "|"}
	for _, row := range rows {
		line := "|"
		for _, cell := range row {
			line += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
		}
		lines = append(lines, line)
	}
	p.text(strings.Join(lines, "\n"))
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func (p *page) charm(c catalog.Charm) {
	p.text("### " + c.Name)
	p.text(c.Summary + ".")
	p.text(fmt.Sprintf("Its agent, `%s`, listens on ports %d (gossip, TCP and UDP), %d (API) and %d (metrics).",
		c.Role.Agent(), c.Ports.Gossip, c.Ports.API, c.Ports.Metrics))
	if port := c.Ports.MetricsProxy; port != 0 {
		p.text(fmt.Sprintf("While the masters' `%s` lists a reader, it listens on port %d too.", catalog.OptMetricsReaders, port))
	}
	var endpoints, options, actions, params [][]string
	for _, e := range c.Endpoints {
		endpoints = append(endpoints, []string{code(e.Name), string(e.Side), code(e.Interface)})
	}
	for _, o := range c.Options {
		options = append(options, []string{code(o.Name), code(o.Default), o.Help()})
	}
	for _, a := range c.Actions {
		actions = append(actions, []string{code(a.Name), a.Description})
		for _, param := range a.Params {
			byDefault := code(param.Default)
			if param.Required {
				byDefault = "required"
			}
			params = append(params, []string{code(a.Name), code(param.Name), string(param.Type), byDefault, param.Description})
		}
	}
	p.table(endpoints, "Endpoint", "Side", "Interface")
	p.table(options, "Option", "Default", "Description")
	p.table(actions, "Action", "Description")
	p.table(params, "Action", "Parameter", "Type", "Default", "Description")
}

func (p *page) command(cmd *cobra.Command) {
	p.text("### " + cmd.CommandPath())
	p.text(cmd.Short + ".")
	if !cmd.HasSubCommands() {
		p.text("    " + cmd.Parent().CommandPath() + " " + cmd.Use)
	}
	p.flags(cmd.LocalFlags())
}

func (p *page) flags(set *pflag.FlagSet) {
	var rows [][]string
	set.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name, byDefault := "--"+f.Name, f.DefValue
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if value != "" && f.NoOptDefVal != "" {
			name += "[=" + f.NoOptDefVal + "]"
		} else if value != "" {
			name += " " + strings.ToUpper(value)
		}
		if byDefault == "false" || byDefault == "[]" || byDefault == "0s" {
			byDefault = ""
		}
		rows = append(rows, []string{code(name), code(byDefault), usage})
	})
	p.table(rows, "Flag", "Default", "Description")
}
