"use strict";

for (const link of document.querySelectorAll('figure a[download$=".svg"]')) {
  link.href = link.closest("figure").querySelector("img").src;
}
