package main

import (
	"flag"
	"fmt"
	"io"
)

// parse reads flags, and requires between least and most arguments after them.
func parse(flags *flag.FlagSet, args []string, least, most int) error {
	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w", err, errUsage)
	}
	if flags.NArg() < least || flags.NArg() > most {
		return errUsage
	}
	return nil
}
