package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseConnection(t *testing.T) {
	for words, want := range map[string]string{
		"from=shop/web to=db port=80":                   "{{shop web invalid IP} {default db invalid IP} TCP 80}",
		"from=10.1.0.2 to=FD00::2 port=53 protocol=udp": "{{  10.1.0.2} {  fd00::2} UDP 53}",
		"from=a to=b port=65536":                        "from 1 to 65535",
		"from=a to=b port=1 protocol=icmp":              "give TCP, UDP or SCTP",
		"from=a to=pod/shop/db port=1":                  `to="pod/shop/db" is not valid`,
		"from=10.1.0.0/16 to=b port=1":                  "or one IP address",
	} {
		args, err := ParseArgs(strings.Fields(words))
		if err == nil {
			args, err = explainPolicy.Complete(args)
		}
		if c, _ := ParseConnection(args); !strings.Contains(fmt.Sprint(c, err), want) {
			t.Errorf("%s: got %v, %v", words, c, err)
		}
	}
}
