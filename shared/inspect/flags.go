package inspect

import (
	"slices"
	"strconv"
	"strings"

	"coven/shared/catalog"
)

// Flags is a command line, in order.
type Flags []catalog.Flag

// ParseFlags reads a process's arguments, without the program's name. A flag with no value is "true".
func ParseFlags(args []string) (flags Flags) {
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case joined:
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			value = args[i+1]
		default:
			value = "true"
		}
		// Kubernetes' programs take an underscore for a dash.
		flags = append(flags, catalog.Flag{Name: strings.ReplaceAll(name, "_", "-"), Value: value})
	}
	return flags
}

// publicFlags are those that the checks read. Any other may hold a secret, and stays on the node.
var publicFlags = []string{
	"audit-log-maxage", "audit-log-maxbackup", "audit-log-maxsize", "audit-log-path", "audit-policy-file", "audit-webhook-config-file",
	"authorization-config", "authorization-mode", "disable-admission-plugins", "enable-admission-plugins", "enable-bootstrap-token-auth",
	"enable-pprof", "etcd-cafile", "kubelet-certificate-authority", "log-level", "profiling", "requestheader-allowed-names",
	"service-account-extend-token-expiration", "service-account-lookup", "terminated-pod-gc-threshold",
	"token-auth-file", "use-service-account-credentials",
}

// Public returns the flags that may leave the node.
func (f Flags) Public() Flags {
	return slices.DeleteFunc(slices.Clone(f), func(flag catalog.Flag) bool { return !slices.Contains(publicFlags, flag.Name) })
}

// Value is a flag's last value, which is the one that counts. It is empty if the flag is not given.
func (f Flags) Value(name string) string {
	for _, flag := range slices.Backward(f) {
		if flag.Name == name {
			return flag.Value
		}
	}
	return ""
}

// List joins all values of a flag that takes a list with commas.
func (f Flags) List(name string) (items []string) {
	for _, flag := range f {
		if flag.Name == name && flag.Value != "" {
			items = append(items, strings.Split(flag.Value, ",")...)
		}
	}
	return items
}

// Bool reads a switch. unset is the program's own default.
func (f Flags) Bool(name string, unset bool) bool {
	if on, err := strconv.ParseBool(f.Value(name)); err == nil {
		return on
	}
	return unset
}

// Int reads a number. unset is the program's own default.
func (f Flags) Int(name string, unset int) int {
	if n, err := strconv.ParseInt(f.Value(name), 0, 0); err == nil {
		return int(n)
	}
	return unset
}
