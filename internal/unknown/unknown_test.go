package unknown

import "testing"

func TestFieldsSurviveAChangeToTheKnownOnes(t *testing.T) {
	type record struct {
		Name string `json:"name,omitempty"`
		Done bool   `json:"done,omitempty"`
	}
	for text, want := range map[string]string{
		`{"name":"<a>","done":true}`:                     `{"name":"<a>"}`,
		`{"z":[1.10, "<"],"name":"a","b":{"done":true}}`: `{"name":"a","b":{"done":true},"z":[1.10,"<"]}`,
		`{"done":true,"later":9007199254740993}`:         `{"later":9007199254740993}`,
		`{"name":"a","NAME":"b"}`:                        `{"name":"a"}`,
	} {
		var r record
		rest, err := Unmarshal([]byte(text), &r)
		if err != nil {
			t.Fatal(err)
		}
		r.Done = false
		if got, err := Marshal(&r, rest); err != nil || string(got) != want {
			t.Errorf("%s: got %s and the error %v, want %s", text, got, err, want)
		}
	}
	if _, err := Unmarshal([]byte(`{"later":1} x`), new(record)); err == nil {
		t.Error("text after the object was accepted")
	}
}
