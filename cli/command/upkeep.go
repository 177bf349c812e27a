package command

import "github.com/spf13/cobra"

func (c *cli) upkeep() []*cobra.Command { return nil }
