package command

import "github.com/spf13/cobra"

func (c *cli) recovery() []*cobra.Command { return nil }
