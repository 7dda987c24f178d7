//go:build real

package console_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/relay/relay/internal/testkit"
)

const patience = 90 * time.Second

// A browser is one tab of headless Chromium. An uncaught exception or a breach of the page's policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	// chromedp adds --no-sandbox when it runs as root, and only then.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Need(t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1400, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.StartTimeout(patience), chromedp.WSURLReadTimeout(patience))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stop()
		watching.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("the browser says %s (%s:%d)", m, m.URL, m.Line+1)
			}
		}
	})
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v; the page says:\n%s", err, b.text("body"))
	}
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](script))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return value
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, textOf(selector))
}

func textOf(selector string) string {
	return fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ''`, selector)
}

// reads waits until an element's text holds the parts, in that order.
func (b browser) reads(selector string, parts ...string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	holds := func() bool {
		// A script fails if the tab goes to another document meanwhile.
		text, err := chromedp.Run(ctx, chromedp.Evaluate[string](textOf(selector)))
		return err == nil && holdsInOrder(text, parts)
	}
	if testkit.Await(ctx, holds) != nil {
		b.t.Fatalf("%s never read %q; the page says:\n%s", selector, parts, b.text("body"))
	}
}

func holdsInOrder(text string, parts []string) bool {
	found := true
	for i := 0; found && i < len(parts); i++ {
		_, text, found = strings.Cut(text, parts[i])
	}
	return found
}

// focus puts the focus on the first control within scope whose text or label is name, and returns its type.
func (b browser) focus(scope, name string) string {
	b.t.Helper()
	script := fmt.Sprintf(`(() => {
		const control = [...document.querySelectorAll(%q + ' :is(a, button, input)')].find((c) => (c.ariaLabel ?? c.innerText.split('\n')[0]) === %q);
		control?.focus();
		return control === document.activeElement ? control.type : 'absent';
	})()`, scope, name)
	kind := evaluate[string](b, script)
	if kind == "absent" {
		b.t.Fatalf("%s has no control %q; the page says:\n%s", scope, name, b.text("body"))
	}
	return kind
}

// press works a control by keyboard.
func (b browser) press(scope, name string) {
	b.t.Helper()
	key := kb.Enter
	if b.focus(scope, name) == "checkbox" {
		key = " "
	}
	b.do(chromedp.KeyEvent(key))
}

// confirm answers the dialog, and waits until it is gone: the page behind it may show the effect sooner, but takes no focus.
func (b browser) confirm(verb string) {
	b.t.Helper()
	b.press("dialog", verb)
	b.do(chromedp.WaitNotPresent(chromedp.CSS("dialog")))
}

// enter types a line wherever the focus is.
func (b browser) enter(line string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(line + kb.Enter))
}

// find uses the shortcut to the search box. Unlike a keyboard, chromedp types the slash even when the page has taken the key.
func (b browser) find(id string) {
	b.t.Helper()
	b.enter("/" + kb.Backspace + id)
}
