// Package health describes what is wrong with a unit or an application, as
// values. Status, wait, the metrics and dumps all read these, and never a
// message's text. docs/health.md lists the codes.
package health

import "fmt"

// Code names a kind of condition. Programs and alerts rely on it, so it never changes.
type Code string

// Severity says how bad a condition is. All but the last two are also the
// state that the condition puts its unit in.
type Severity string

// The severities, worst first.
const (
	SeverityError       Severity = "error"
	SeverityBlocked     Severity = "blocked"
	SeverityMaintenance Severity = "maintenance"
	SeverityWaiting     Severity = "waiting"
	SeverityWarning     Severity = "warning"
	SeverityInfo        Severity = "info"
)

// Condition is one thing that is wrong. It is an error, so a phase can return it.
type Condition struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	// Phase names the phase that reported the condition.
	Phase string `json:"phase,omitempty"`
	Cause string `json:"cause"`
	Fix   string `json:"fix,omitempty"`
	// ExplainedBy lists the conditions of which this one is only a consequence.
	ExplainedBy []Code `json:"explained-by,omitempty"`
	// Heals is set on a fault that can clear without an operator, so that it is worth waiting for.
	Heals bool `json:"heals,omitempty"`
}

// Failed is a step that failed, and is being retried.
func Failed(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityError, Cause: fmt.Sprintf(format, args...)}
}

// Blocked is a fault that needs a person.
func Blocked(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityBlocked, Cause: fmt.Sprintf(format, args...)}
}

// Busy is work in progress on the unit.
func Busy(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityMaintenance, Cause: fmt.Sprintf(format, args...)}
}

// Waiting is a wait for something that will arrive without an operator.
func Waiting(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityWaiting, Cause: fmt.Sprintf(format, args...)}
}

// Warning deserves attention, though the unit works.
func Warning(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityWarning, Cause: fmt.Sprintf(format, args...)}
}

// Info reports a state that the operator asked for.
func Info(code Code, format string, args ...any) Condition {
	return Condition{Code: code, Severity: SeverityInfo, Cause: fmt.Sprintf(format, args...)}
}

// AndOthers is for a cause that names only the first of several things: it counts the rest, and is empty if there are none.
func AndOthers(others int) string {
	if others == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d more like it)", others)
}

// WithFix adds what the operator should do.
func (c Condition) WithFix(format string, args ...any) Condition {
	c.Fix = fmt.Sprintf(format, args...)
	return c
}

// Because marks the condition as a consequence of others, whenever one of those is present.
func (c Condition) Because(codes ...Code) Condition {
	c.ExplainedBy = codes
	return c
}

// Healing marks a fault that can clear without an operator.
func (c Condition) Healing() Condition {
	c.Heals = true
	return c
}

// IsFault reports whether the condition keeps its unit from being active.
func (c Condition) IsFault() bool {
	return c.Severity != SeverityWarning && c.Severity != SeverityInfo
}

// Is lets errors.Is find a condition that is kept in a variable, which == cannot compare.
func (c Condition) Is(target error) bool {
	other, ok := target.(Condition)
	return ok && c.Code == other.Code && c.Severity == other.Severity && c.Cause == other.Cause
}

// Error is the cause, followed by the fix.
func (c Condition) Error() string {
	if c.Fix == "" {
		return c.Cause
	}
	return c.Cause + "; " + c.Fix
}

// These codes are read by a program other than the one that reports them. All other codes are declared where they
// are reported.
const (
	// Unrelated is a unit whose application has no kube-control relation.
	Unrelated Code = "no-relation"
	// KubeProxyAddon and DNSAddon are the leader's conditions about those add-ons.
	KubeProxyAddon Code = "addon-kube-proxy"
	DNSAddon       Code = "addon-coredns"
	// KubeProxyDown and DNSDown are what a node finds when it uses them.
	KubeProxyDown Code = "kube-proxy-down"
	DNSDown       Code = "dns-down"
	// With KubeProxyOff and DNSOff the leader tells the nodes not to check those add-ons.
	KubeProxyOff Code = "kube-proxy-unchecked"
	DNSOff       Code = "dns-unchecked"
)
