package model

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"coven/shared/ledger"
)

// OperatorVariable is the environment variable that names an operator who deploys a model or takes one over.
const OperatorVariable = "COVEN_OPERATOR"

// CheckOperatorVariable refuses a value that cannot be a name.
func CheckOperatorVariable() error {
	if err := ledger.CheckOperatorName(OperatorName()); err != nil {
		return fmt.Errorf("%s: %w", OperatorVariable, err)
	}
	return nil
}

// OperatorName is the name that this computer's user gets as a new operator.
func OperatorName() string {
	// Without a host name, the user's alone will do.
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv(OperatorVariable), loginName(cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), os.Getenv("LOGNAME")), host))
}

var notInNames = regexp.MustCompile(`[^a-z0-9._-]+`)

// loginName is USER@HOST, short enough to take a number at its end.
func loginName(user, host string) string {
	clean := func(s, otherwise string) string {
		s = fmt.Sprintf("%.17s", notInNames.ReplaceAllString(strings.ToLower(s), "-"))
		return cmp.Or(strings.Trim(s, "._-"), otherwise)
	}
	host, _, _ = strings.Cut(host, ".")
	return clean(user, "operator") + "@" + clean(host, "localhost")
}
