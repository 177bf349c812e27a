package bundle

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"coven/cli/provider"
	"coven/shared/suggest"
)

var (
	constraintNames = []string{
		"allocate-public-ip", "arch", "container", "cores", "cpu-cores", "cpu-power", "image-id", "instance-role",
		"instance-type", "mem", "root-disk", "root-disk-source", "spaces", "tags", "virt-type", "zones",
	}
	// A space that belongs to a value has a backslash before it.
	constraintWord = regexp.MustCompile(`(\\ |\S)+`)
	sizePattern    = regexp.MustCompile(`^(\d{1,9}(?:\.\d+)?)([MGTP]?)$`)
)

// ParseConstraints reads Juju's constraints, such as "cores=2 mem=4G".
func ParseConstraints(text string) (c provider.Constraints, err error) {
	for _, word := range constraintWord.FindAllString(text, -1) {
		name, value, ok := strings.Cut(strings.ReplaceAll(word, `\ `, " "), "=")
		switch {
		case !ok:
			err = errors.New("write NAME=VALUE, separated by spaces")
		case !slices.Contains(constraintNames, name):
			err = errors.New("there is no constraint " + strconv.Quote(name) + "; " + suggest.Hint(name, constraintNames))
		case value == "":
			// That is how Juju unsets one.
		case name == "arch":
			c.Arch = value
		case name == "cores" || name == "cpu-cores":
			if c.Cores, err = strconv.ParseUint(value, 10, 32); err != nil {
				err = fmt.Errorf("%s is %q; give a whole number", name, value)
			}
		case name == "mem":
			c.MemMiB, err = mebibytes(name, value)
		case name == "root-disk":
			c.RootDiskMiB, err = mebibytes(name, value)
		case c.Other == nil:
			c.Other = map[string]string{name: value}
		default:
			c.Other[name] = value
		}
		if err != nil {
			return provider.Constraints{}, err
		}
	}
	return c, nil
}

func mebibytes(name, text string) (uint64, error) {
	match := sizePattern.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%s is %q; give a size such as 512M or 4G", name, text)
	}
	// The pattern admits only numbers.
	n, _ := strconv.ParseFloat(match[1], 64)
	return uint64(math.Ceil(n * math.Pow(1024, float64(strings.Index("MGTP", match[2]))))), nil
}

func checkConstraints(text string) error {
	_, err := ParseConstraints(text)
	return err
}

// constraintsOf is for text that Juju's verifier checks with checkConstraints.
func constraintsOf(text string) provider.Constraints {
	c, _ := ParseConstraints(text)
	return c
}
