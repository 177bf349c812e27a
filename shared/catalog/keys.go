package catalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/suggest"
)

// The names of the option, the action and the parameters that concern the cluster's keys.
const (
	OptAuthorityLife = "authority-lifetime"
	ActRotate        = "rotate"
	ParamWhat        = "what"
	ParamOverlap     = "overlap"
)

// KeyKind names one of the cluster's keys.
type KeyKind string

// The keys that can be rotated.
const (
	KubernetesCA      KeyKind = "kubernetes-ca"
	EtcdCA            KeyKind = "etcd-ca"
	FrontProxyCA      KeyKind = "front-proxy-ca"
	ServiceAccountKey KeyKind = "service-account-key"
	SecretsKey        KeyKind = "secrets-key"
	GossipKey         KeyKind = "gossip-key"
	ModelKey          KeyKind = "model-key"
	CephKeys          KeyKind = "ceph-keys"
)

// AllKeys is the word that stands for every kind.
const AllKeys = "all"

// KeyKinds is a set of kinds, in the order of EveryKey.
type KeyKinds []KeyKind

// EveryKey lists the kinds.
func EveryKey() KeyKinds {
	return KeyKinds{KubernetesCA, EtcdCA, FrontProxyCA, ServiceAccountKey, SecretsKey, GossipKey, ModelKey, CephKeys}
}

// Authorities lists the kinds that are certificate authorities.
func Authorities() KeyKinds { return KeyKinds{KubernetesCA, EtcdCA, FrontProxyCA} }

// Has reports whether the set has any of the kinds.
func (ks KeyKinds) Has(kinds ...KeyKind) bool {
	return slices.ContainsFunc(kinds, func(k KeyKind) bool { return slices.Contains(ks, k) })
}

// Without returns the set less some kinds.
func (ks KeyKinds) Without(kinds ...KeyKind) KeyKinds {
	return slices.DeleteFunc(slices.Clone(ks), func(k KeyKind) bool { return slices.Contains(kinds, k) })
}

// Names lists the kinds as an operator types them.
func (ks KeyKinds) Names() (names []string) {
	for _, k := range ks {
		names = append(names, string(k))
	}
	return names
}

// IsAll reports whether the set has every key that a cluster without Ceph has.
func (ks KeyKinds) IsAll() bool { return len(EveryKey().Without(ks...).Without(CephKeys)) == 0 }

// String lists the kinds for a message.
func (ks KeyKinds) String() string {
	if ks.IsAll() {
		return "all keys"
	}
	return strings.Join(ks.Names(), ", ")
}

// ParseKeyKinds reads kinds that are separated by commas or spaces.
func ParseKeyKinds(text string) (KeyKinds, error) {
	var named KeyKinds
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		switch kind := KeyKind(word); {
		case word == AllKeys:
			named = EveryKey()
		case EveryKey().Has(kind):
			named = append(named, kind)
		default:
			return nil, fmt.Errorf("there is no key %.40q; %s", word, suggest.Hint(word, append(EveryKey().Names(), AllKeys)))
		}
	}
	return slices.DeleteFunc(EveryKey(), func(k KeyKind) bool { return !named.Has(k) }), nil
}

// ParseOverlap reads the least time for which a rotation keeps the old keys trusted. Empty text is zero.
func ParseOverlap(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	return durationBetween(0, 2160*time.Hour, "0s to 2160h")(text)
}

var authorityLife = Option{
	Name:        OptAuthorityLife,
	Description: "Life of the certificate authorities that are made or renewed from now on. They are renewed after two thirds of it.",
	Default:     "87600h",
	parse:       into(durationBetween(10*time.Minute, 175200*time.Hour, "10m to 175200h"), func(s *Settings, v time.Duration) { s.AuthorityLife = v }),
}

var rotate = Action{
	Name:        ActRotate,
	Description: "Start to replace keys, or resume that. The masters go on by themselves. With no keys named, show when each was last replaced.",
	Params: []Param{
		{Name: ParamWhat, Type: String, Description: "The keys, separated by commas: " + strings.Join(EveryKey().Names(), ", ") + ", or " + AllKeys + "."},
		{Name: ParamDryRun, Type: Boolean, Description: "Only show the plan.", Default: "false"},
		{Name: ParamForce, Type: Boolean, Description: "Go on without workers that are off or stuck, and without pods that keep an old token.", Default: "false"},
		{Name: ParamOverlap, Type: String, Description: "The least time, such as 24h, for which the old keys stay trusted once the new ones are in use."},
	},
	Check: func(args Args) error {
		_, whatErr := ParseKeyKinds(args[ParamWhat])
		_, overlapErr := ParseOverlap(args[ParamOverlap])
		return errors.Join(whatErr, overlapErr)
	},
}
