package catalog

import (
	"strings"
	"testing"
)

func TestRegistriesAreReadAsRealJSON(t *testing.T) {
	got, err := ParseRegistries("\ufeff[\r\n\t" + `{"url": "https:\/\/r.test\/hub", "username": "_json_key", "password": {"type": "a\/b", "n": 1},
		"insecure_skip_verify": "true", "override_path": true, "host": null},
		{"url": "s.test", "username": "u", "password": "\ud83d\ude00", "insecure_skip_verify": "False"}]`)
	if err != nil || len(got) != 2 {
		t.Fatalf("got %+v, %v", got, err)
	}
	if r := got[0]; r.URL != "https://r.test/hub" || r.Password != `{"n":1,"type":"a/b"}` || !r.SkipVerify || r.OverridePath == nil || !*r.OverridePath {
		t.Errorf("the first is %+v", r)
	}
	if r := got[1]; r.Password != "😀" || r.SkipVerify || r.OverridePath != nil {
		t.Errorf("the second is %+v", r)
	}
}

func TestRegistriesShareFieldsByAnchors(t *testing.T) {
	got, err := ParseRegistries("- &a {url: a.test, username: &u me, password: *u}\n- {<<: *a, url: b.test}\n-\n")
	if err != nil || len(got) != 2 || got[1].Host != "b.test" || got[1].Password != "me" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABadRegistryIsRefusedByItsField(t *testing.T) {
	for value, want := range map[string]string{
		`[{"url": "r.test"}, {"url": "s.test", "pasword": "hunter2"}]`: `registry 2: there is no field "pasword"; did you mean "password"`,
		`[{"url": "r.test", "insecure_skip_verify": "hunter2"}]`:       "its insecure_skip_verify is not a boolean",
		`[{"url": ["hunter2"]}]`:                                       "its url is not a string",
		`[{url: r.test, username: u, password: {hunter2}}]`:            "its password is not a string",
		`[{url: r.test, username: u, password: a,hunter}]`:             "line 1 has an unknown field",
		`{"url": "r.test", "password": "hunter2"}`:                     "write a list",
	} {
		if _, err := ParseRegistries(value); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v, want %s", value, err, want)
		}
	}
}
