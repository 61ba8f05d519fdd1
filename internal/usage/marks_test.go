package usage

import (
	"errors"
	"testing"
)

func TestRestoredWorkloadKeepsItsStampUnlessAValueChanged(t *testing.T) {
	oldKey, plain := testKey('o'), deployment(nil, nil, allOf("db"))(0)
	same, rotated := map[string]texts{"db": {"x": "1"}}, map[string]texts{"db": {"x": "2"}}
	recorded := current(oldKey.ID(), viewsOf(oldKey, plain, same)).String()
	for name, tc := range map[string]struct {
		key     byte
		stamp   string
		secrets map[string]texts
		err     error
		anew    bool
	}{
		"another key":            {key: 'n', stamp: "backup", secrets: same},
		"never stamped":          {key: 'n', secrets: same},
		"stamp of a lost key":    {key: 'o', stamp: "backup", secrets: same},
		"before its Secret":      {key: 'o', stamp: "backup"},
		"unreadable Secret":      {key: 'o', stamp: "backup", secrets: same, err: errors.New("timeout")},
		"rotated since the copy": {key: 'o', stamp: "backup", secrets: rotated, anew: true},
	} {
		key := testKey(tc.key)
		views := viewsOf(key, plain, tc.secrets)
		got, err := admitMarks(key, nil, manifestOf(t, withMarks(plain, marks{tc.stamp, recorded})), true, func() ([]view, error) { return views, tc.err })
		want := marks{tc.stamp, current(key.ID(), views).String()}
		if tc.anew {
			want.stamp = revision(key, views)
		}
		if got != want || !errors.Is(err, tc.err) {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, want)
		}
	}
}
