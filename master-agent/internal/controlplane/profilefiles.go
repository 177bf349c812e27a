package controlplane

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/catalog"
)

// This file has the parts of a profile that are configuration files of the API server.

const apiServerConfigVersion = "apiserver.config.k8s.io/v1"

// encode is for this file's own types and for parsed JSON, which always marshal.
func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

func setDefault[T any](config catalog.Mapping, field string, value T) {
	if config[field] == nil {
		config[field] = encode(value)
	}
}

// amend edits the extra file that one of the operator's flags names. A file that is elsewhere,
// or is not one YAML mapping, is left for the program to judge.
func (h hardening) amend(pod podOptions, flag string, edit func(catalog.Mapping)) {
	value, _ := h.flag(pod, flag)
	name, isExtra := strings.CutPrefix(value, catalog.ExtraFilesDir+"/")
	docs, err := catalog.Documents(h.files[name])
	var config catalog.Mapping
	if !isExtra || err != nil || len(docs) != 1 || json.Unmarshal(docs[0], &config) != nil {
		return
	}
	edit(config)
	h.files[name] = string(config.JSON())
}

// configure edits the API server's file of one kind: the operator's if a flag names one, or else a new one.
func (h hardening) configure(flag, name, kind string, edit func(catalog.Mapping)) {
	if h.hasFlag(h.api, flag) {
		h.amend(h.api, flag, func(config catalog.Mapping) {
			if slices.Equal(config["kind"], encode(kind)) {
				edit(config)
			}
		})
		return
	}
	config := catalog.Mapping{"apiVersion": encode(apiServerConfigVersion), "kind": encode(kind)}
	edit(config)
	h.api.read(flag, name, string(config.JSON()))
}

// limitAnonymous lets callers with no credential reach the probes, and nothing else.
func (h hardening) limitAnonymous() {
	// The API server does not start with these flags and such a file.
	if h.hasFlag(h.api, "anonymous-auth") || h.hasFlag(h.api, "oidc-") {
		return
	}
	type condition struct {
		Path string `json:"path"`
	}
	type anonymous struct {
		Enabled    bool        `json:"enabled"`
		Conditions []condition `json:"conditions"`
	}
	h.configure("authentication-config", "authentication.json", "AuthenticationConfiguration", func(config catalog.Mapping) {
		setDefault(config, "anonymous", anonymous{true, []condition{{"/healthz"}, {"/livez"}, {"/readyz"}}})
	})
}

type admissionPlugin struct {
	Name          string          `json:"name"`
	Path          string          `json:"path,omitempty"`
	Configuration json.RawMessage `json:"configuration,omitempty"`
}

func (h hardening) configureAdmission() {
	wanted := []admissionPlugin{podSecurity(h.options.Profile)}
	limitsEvents := h.options.Profile == catalog.CISProfile && !h.disables(eventRateLimit().Name)
	if limitsEvents {
		wanted = append(wanted, eventRateLimit())
	}
	h.configure("admission-control-config-file", "admission.json", "AdmissionConfiguration", func(config catalog.Mapping) {
		var plugins []admissionPlugin
		if config["plugins"] != nil && catalog.DecodeStrictly(config["plugins"], &plugins) != nil {
			return
		}
		for _, plugin := range wanted {
			if !slices.ContainsFunc(plugins, func(own admissionPlugin) bool { return own.Name == plugin.Name }) {
				plugins = append(plugins, plugin)
			}
		}
		config["plugins"] = encode(plugins)
		// Only now is it sure to have the configuration that it cannot start without.
		if limitsEvents {
			h.enable(eventRateLimit().Name)
		}
	})
	if plugin := "DenyServiceExternalIPs"; h.options.Profile == catalog.CISProfile && !h.disables(plugin) {
		h.enable(plugin)
	}
}

func (h hardening) enable(plugin string) {
	h.api.add([]catalog.Flag{{Name: "enable-admission-plugins", Value: plugin}})
}

// disables reports whether the operator turns off a plugin. The API server refuses one that is both on and off.
func (h hardening) disables(plugin string) bool {
	return slices.Contains(h.options.DisableAdmission, plugin) || slices.ContainsFunc(h.options.Flags[h.api.option], func(f catalog.Flag) bool {
		return f.Name == "disable-admission-plugins" && slices.Contains(strings.Split(f.Value, ","), plugin)
	})
}

// podSecurity has the levels of the namespaces whose labels set none.
func podSecurity(profile catalog.Profile) admissionPlugin {
	var config struct {
		metav1.TypeMeta
		Defaults struct {
			Enforce string `json:"enforce"`
			Warn    string `json:"warn"`
			Audit   string `json:"audit"`
		} `json:"defaults"`
		Exemptions struct {
			Namespaces []string `json:"namespaces"`
		} `json:"exemptions"`
	}
	config.TypeMeta = metav1.TypeMeta{APIVersion: "pod-security.admission.config.k8s.io/v1", Kind: "PodSecurityConfiguration"}
	levels := &config.Defaults
	levels.Enforce, levels.Warn, levels.Audit = "privileged", "baseline", "baseline"
	if profile == catalog.CISProfile {
		levels.Enforce, levels.Warn, levels.Audit = "baseline", "restricted", "restricted"
	}
	// It has the static pods and kube-proxy. The other add-ons label their own namespaces.
	config.Exemptions.Namespaces = []string{metav1.NamespaceSystem}
	return admissionPlugin{Name: "PodSecurity", Configuration: encode(config)}
}

// eventRateLimit keeps a flood of Events in one namespace from filling etcd.
func eventRateLimit() admissionPlugin {
	type limit struct {
		Type  string `json:"type"`
		QPS   int    `json:"qps"`
		Burst int    `json:"burst"`
	}
	return admissionPlugin{Name: "EventRateLimit", Configuration: encode(struct {
		metav1.TypeMeta
		Limits []limit `json:"limits"`
	}{metav1.TypeMeta{APIVersion: "eventratelimit.admission.k8s.io/v1alpha1", Kind: "Configuration"}, []limit{{"Namespace", 50, 500}}})}
}
