def current(links):
    return [link.label for link in links if link.is_current]


def test_each_link_leads_to_a_page_that_marks_it_and_its_tab(cast, settings):
    settings.OIDC_ISSUER = "https://id.example.org"
    browser, seen = cast.browser("operator"), []
    for tab in browser.get("/projects/lab/").context["tabs"]:
        for link in browser.get(tab.url).context["subtabs"] or [tab]:
            shown = browser.get(link.url).context
            assert current(shown["tabs"]) == [tab.label]
            assert current(shown["subtabs"] or shown["tabs"]) == [link.label]
            seen.append(link.label)
    assert {"GPU load", "Groups", "Webhooks"} < set(seen)


def test_settings_offer_only_what_the_reader_can_use(cast):
    links = cast.browser("teammate").get("/projects/lab/secrets/").context["subtabs"]
    assert [link.label for link in links] == ["Members", "Robots", "Secrets"]


def test_a_refresh_has_no_tabs_and_so_is_not_kept_for_the_back_button(cast):
    refresh = cast.browser().get("/projects/lab/", headers={"HX-Request": "true"})
    assert "no-store" in refresh["Cache-Control"]
