package ledger

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Unit is a unit's name, such as "worker/2".
type Unit string

// NewUnit names the application's unit of that number.
func NewUnit(app string, number int) Unit { return Unit(app + "/" + strconv.Itoa(number)) }

// ParseUnit checks the form of a name that an operator typed.
func ParseUnit(s string) (Unit, error) {
	if u := Unit(s); u.App() != "" && u.Number() >= 0 && NewUnit(u.App(), u.Number()) == u {
		return u, nil
	}
	return "", fmt.Errorf("%q is not a unit name; write APPLICATION/NUMBER, like worker/0", s)
}

// App is the name of the unit's application.
func (u Unit) App() string {
	app, _, _ := strings.Cut(string(u), "/")
	return app
}

// Number is the unit's number, or -1 if the name has none.
func (u Unit) Number() int {
	_, digits, _ := strings.Cut(string(u), "/")
	n, err := strconv.Atoi(digits)
	if err != nil {
		return -1
	}
	return n
}

// Compare orders units by application, then by number.
func (u Unit) Compare(other Unit) int {
	return cmp.Or(cmp.Compare(u.App(), other.App()), cmp.Compare(u.Number(), other.Number()))
}
