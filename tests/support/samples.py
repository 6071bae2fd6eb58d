import re


def samples_in(page, fence="python"):
    """The code blocks of a Markdown page. Those that need a GPU are fenced as `python gpu`."""
    return re.findall(rf"^```{fence}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
