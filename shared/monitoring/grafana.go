package monitoring

import (
	"encoding/json"
	"fmt"
)

// This file lays out the rows of dashboard.go in Grafana's JSON model.

const (
	gridWidth = 24
	// schemaVersion is that of Grafana 9. Later versions migrate it as they load it.
	schemaVersion = 37
)

type grafanaDashboard struct {
	UID           string   `json:"uid"`
	Title         string   `json:"title"`
	Tags          []string `json:"tags"`
	SchemaVersion int      `json:"schemaVersion"`
	Refresh       string   `json:"refresh"`
	Time          struct {
		From string `json:"from"`
		To   string `json:"to"`
	} `json:"time"`
	Annotations struct{} `json:"annotations"`
	Templating  struct {
		List []grafanaVariable `json:"list"`
	} `json:"templating"`
	Panels []grafanaPanel `json:"panels"`
}

type grafanaVariable struct {
	Name       string         `json:"name"`
	Label      string         `json:"label"`
	Type       string         `json:"type"`
	Query      string         `json:"query"`
	Datasource *grafanaSource `json:"datasource,omitempty"`
	Refresh    int            `json:"refresh"`
}

// A variable's values are read as the dashboard loads, or with each change of its time range.
const (
	refreshOnLoad      = 1
	refreshOnTimeRange = 2
)

type grafanaSource struct {
	Type string `json:"type"`
	UID  string `json:"uid"`
}

type grafanaPanel struct {
	ID          int             `json:"id"`
	Type        panelType       `json:"type"`
	Title       string          `json:"title"`
	Description string          `json:"description,omitempty"`
	GridPos     grafanaPosition `json:"gridPos"`
	Datasource  *grafanaSource  `json:"datasource,omitempty"`
	Targets     []grafanaTarget `json:"targets,omitempty"`
	FieldConfig *grafanaFields  `json:"fieldConfig,omitempty"`
	// Only a row has these. Panels is empty while it is not collapsed.
	Collapsed *bool          `json:"collapsed,omitempty"`
	Panels    []grafanaPanel `json:"panels,omitzero"`
}

type grafanaPosition struct {
	X int `json:"x"`
	Y int `json:"y"`
	W int `json:"w"`
	H int `json:"h"`
}

type grafanaTarget struct {
	RefID        string `json:"refId"`
	Expr         string `json:"expr"`
	LegendFormat string `json:"legendFormat,omitempty"`
	Instant      bool   `json:"instant,omitempty"`
}

type grafanaFields struct {
	Defaults struct {
		Unit       string           `json:"unit"`
		NoValue    string           `json:"noValue,omitempty"`
		Mappings   []grafanaMapping `json:"mappings,omitempty"`
		Thresholds struct {
			Mode  string        `json:"mode"`
			Steps []grafanaStep `json:"steps"`
		} `json:"thresholds"`
	} `json:"defaults"`
	Overrides []struct{} `json:"overrides"`
}

// grafanaMapping shows words in place of the values that are its keys.
type grafanaMapping struct {
	Type    string              `json:"type"`
	Options map[int]grafanaWord `json:"options"`
}

type grafanaWord struct {
	Text  string `json:"text"`
	Color string `json:"color"`
}

// grafanaStep colours the values from Value up. The first step has no Value.
type grafanaStep struct {
	Color string   `json:"color"`
	Value *float64 `json:"value"`
}

var chosenSource = &grafanaSource{Type: "prometheus", UID: "${datasource}"}

// Dashboard returns the Grafana dashboard, as JSON.
func Dashboard() ([]byte, error) {
	d := grafanaDashboard{UID: "coven", Title: "Coven", Tags: []string{"coven", "kubernetes"}, SchemaVersion: schemaVersion, Refresh: "30s"}
	d.Time.From, d.Time.To = "now-3h", "now"
	d.Templating.List = []grafanaVariable{
		{Name: "datasource", Label: "Data source", Type: "datasource", Query: chosenSource.Type, Refresh: refreshOnLoad},
		{Name: "cluster", Label: "Cluster", Type: "query", Query: clustersQuery, Datasource: chosenSource, Refresh: refreshOnTimeRange},
	}
	y := 0
	place := func(p grafanaPanel, at grafanaPosition) {
		p.ID, p.GridPos = len(d.Panels)+1, at
		d.Panels = append(d.Panels, p)
	}
	for _, r := range rows {
		place(grafanaPanel{Type: "row", Title: r.title, Collapsed: new(false), Panels: []grafanaPanel{}}, grafanaPosition{Y: y, W: gridWidth, H: 1})
		y++
		for _, line := range r.lines {
			width, height := gridWidth/len(line), line[0].kind.height()
			for i, p := range line {
				place(p.inGrafana(), grafanaPosition{X: i * width, Y: y, W: width, H: height})
			}
			y += height
		}
	}
	data, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("cannot encode the dashboard: %w", err)
	}
	return append(data, '\n'), nil
}

func (t panelType) height() int {
	if t == stat {
		return 4
	}
	return 8
}

func (p panel) inGrafana() grafanaPanel {
	fields := &grafanaFields{Overrides: []struct{}{}}
	fields.Defaults.Unit, fields.Defaults.NoValue = p.unit, p.empty
	limits := &fields.Defaults.Thresholds
	limits.Mode, limits.Steps = "absolute", []grafanaStep{{Color: "text"}}
	if p.badFrom != 0 {
		limits.Steps = []grafanaStep{{Color: "green"}, {Color: "red", Value: &p.badFrom}}
	}
	if p.words != nil {
		fields.Defaults.Mappings = []grafanaMapping{{Type: "value", Options: p.words}}
	}
	out := grafanaPanel{Type: p.kind, Title: p.title, Description: p.help, Datasource: chosenSource, FieldConfig: fields}
	for i, q := range p.queries {
		// A stat shows the present value, and not the last of a series that has ended.
		out.Targets = append(out.Targets, grafanaTarget{RefID: string(rune('A' + i)), Expr: q.expr, LegendFormat: q.legend, Instant: p.kind == stat})
	}
	return out
}
