package settings

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"reflect"
	"slices"
	"strings"
)

// A Fingerprint is equal for equal settings. It covers secrets, and the content of the files that they name.
type Fingerprint [sha256.Size]byte

// FingerprintOf takes settings as Load fills them, or a slice of such.
func FingerprintOf(value any) Fingerprint {
	sum := sha256.New()
	feed(sum, reflect.ValueOf(value), false)
	return Fingerprint(sum.Sum(nil))
}

func feed(sum hash.Hash, v reflect.Value, isPath bool) {
	fmt.Fprint(sum, "(")
	defer fmt.Fprint(sum, ")")
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			feed(sum, v.Elem(), isPath)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if tag := field.Tag.Get("yaml"); tag != "-" && field.IsExported() {
				feed(sum, value, strings.Contains(tag, ",path"))
			}
		}
	case reflect.Slice:
		fmt.Fprint(sum, v.IsNil())
		for i := range v.Len() {
			feed(sum, v.Index(i), isPath)
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			feed(sum, key, false)
			feed(sum, v.MapIndex(key), isPath)
		}
	case reflect.String:
		fmt.Fprintf(sum, "%q", v.String())
		if isPath && v.Len() > 0 {
			content, _ := os.ReadFile(v.String()) // whoever uses the file says if it cannot be read
			fmt.Fprintf(sum, "%x", sha256.Sum256(content))
		}
	default:
		fmt.Fprint(sum, v)
	}
}

// Parts returns the fingerprint of each top-level key of a struct, and of each entry of a map or list
// there, as "key" and "key.name". A list's entries go by what name says.
func Parts(root any, name func(entry any) string) map[string]Fingerprint {
	parts := map[string]Fingerprint{}
	for field, value := range reflect.ValueOf(root).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case key == "-" || !field.IsExported():
		case value.Kind() == reflect.Map:
			for entryKey, entry := range value.Seq2() {
				parts[key+"."+entryKey.String()] = FingerprintOf(entry.Interface())
			}
		case value.Kind() == reflect.Slice:
			for _, entry := range value.Seq2() {
				parts[key+"."+name(entry.Interface())] = FingerprintOf(entry.Interface())
			}
		default:
			parts[key] = FingerprintOf(value.Interface())
		}
	}
	return parts
}
