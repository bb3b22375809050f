// Django labels the fields of a tabular inline only by their column, which a screen reader skips.
function labelInlineFields() {
  for (const table of document.querySelectorAll(".tabular table")) {
    const headers = [...table.querySelectorAll("thead th")];
    for (const header of headers) {
      if (!header.textContent.trim()) {
        header.append(Object.assign(document.createElement("span"), {
          className: "visually-hidden",
          textContent: "Row",
        }));
      }
    }
    for (const field of table.querySelectorAll("td :is(input, select):not([type=hidden])")) {
      const column = headers[field.closest("td").cellIndex]?.textContent.trim();
      field.setAttribute("aria-label", column);
    }
  }
}

document.addEventListener("DOMContentLoaded", labelInlineFields);
